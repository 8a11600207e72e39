"""Users' files, in and out. `reading` and `writing` are the ways in; the rest serves them."""
