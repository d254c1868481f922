"""The rules joined into one node, and the asyncio shell that runs them."""
