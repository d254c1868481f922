"""TLS, users and their passwords, roles, and the cluster secret."""
