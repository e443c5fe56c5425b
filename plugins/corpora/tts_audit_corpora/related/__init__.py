"""Finds clips that hold the same recording, in whole or in part."""
