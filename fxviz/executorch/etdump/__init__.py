"""Puts the times and outputs in an ETDump on the nodes of an ExecuTorch program's graph.

    doc.add_etdump("run.etdp", debug_buffer="outputs.bin")

`events` parses the dump. `fitting` works out which graph each run belongs to, and which node each
instruction ran. `times` and `outputs` make the overlays and tables, and `attach` runs these steps.
"""
