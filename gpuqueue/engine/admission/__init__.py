"""How a batch gets into the queue, and what is refused."""
