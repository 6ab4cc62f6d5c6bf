"""A campaign as people read it: its status, its story line by line, and the HTML report."""
