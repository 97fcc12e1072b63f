"""Reading files as people save them, and writing them as people open them."""
