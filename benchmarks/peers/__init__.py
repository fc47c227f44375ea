"""One file for each peer. A function that imports the peer runs through `call_peer`."""
