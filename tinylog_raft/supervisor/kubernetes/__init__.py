"""Kubernetes manifests for a cluster."""
