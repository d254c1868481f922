"""What the cluster agrees on, the commands that change it, and who issues them."""
