"""Tags: any number of categories in each row."""
