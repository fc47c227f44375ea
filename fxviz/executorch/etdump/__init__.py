"""What an ExecuTorch program did at run time: its ETDump, put on the nodes of a graph."""
