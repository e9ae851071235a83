"""One reader per dataset layout: a function from its folder to a Dataset."""
