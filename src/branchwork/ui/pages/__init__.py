"""One module for each kind of page: what it shows, from the request and the store."""
