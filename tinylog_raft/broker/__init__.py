"""The asyncio host of the core, and the awaitable API that the front ends call."""
