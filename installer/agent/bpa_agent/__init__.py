"""The node agent: a local door to the live API servers, and the pod network."""
