"""Deep Q-learning (Mnih et al. 2015), as an ensemble or on one shared network."""
