"""Who may connect and what they may do: TLS, users and their passwords, and the cluster secret."""
