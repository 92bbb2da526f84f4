"""A folder for each family of methods. registry.py lists the families, and family.py defines their interface."""
