"""What the readers of all file formats share. It imports none of them."""
