"""The client API of the core: all that a front end or a simulated client may ask of a node.

Every call runs inside a step of the host. A call that has to wait takes a callback, so the API
needs no event loop.
"""
