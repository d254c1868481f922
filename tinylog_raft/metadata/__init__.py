"""The state that the cluster agrees on, the commands that change it, and the controller."""
