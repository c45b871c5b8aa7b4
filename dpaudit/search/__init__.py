"""The search for pairs and events. It may overfit, because only the verifier proves bounds."""
