"""The camera simulator: edit a photograph as another camera or operator would have taken it."""
