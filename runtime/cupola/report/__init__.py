"""Shows the workspace as a page, and the lineage as a graph."""
