"""SPIRAL (Ganin et al. 2018): an agent that paints, rewarded by a discriminator."""
