"""Normal values on the nodes of a graph, such as regions that share a border."""
