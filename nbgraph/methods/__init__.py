"""A folder for each family of methods. table.py lists the families, and family.py defines their interface."""
