"""The kinds of model that turn speech into text, and what they share."""
