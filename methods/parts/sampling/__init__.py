"""Drawing a network's weights, and predicting with the draws."""
