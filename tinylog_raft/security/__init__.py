"""TLS, users and their passwords, roles, ACLs, and the cluster secret."""
