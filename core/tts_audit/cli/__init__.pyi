from .commands import main
from .display import print_line, print_table

__all__ = ["main", "print_line", "print_table"]
