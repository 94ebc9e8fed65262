"""What goes over the wire: requests, results and problems."""
