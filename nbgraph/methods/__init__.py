"""A folder for each family of methods. table.py lists them, and family.py says what each must offer."""
