"""The format of the results, and the folder that holds them."""
