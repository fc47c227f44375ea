"""Reading Vela's reports, which needs none of Arm's tools. tests/npu runs the real Vela."""

from fxviz.executorch.vela import read_estimate

SUMMARY = """\
accelerator_configuration,inference_time,sram_memory_used,dram_memory_used,\
on_chip_flash_memory_used,off_chip_flash_memory_used,cycles_total
Ethos_U55_128,2e-06,1.5,0.0,0.25,2.0,1000
"""
DATABASE = """\
<?xml version='1.0' encoding='UTF-8'?>
<debug source="graph">
<table name="perf">
<![CDATA[
"id","source_id","operator","name","staging_usage","op_cycles"
90,2,"Conv2D","conv",1536,600
91,3,"Transpose","conv_transpose",512,100
92,3,"ReduceSum","sum",768,250
93,-1,"MemoryCopy","#93",64,50
]]>
</table>
<table name="source">
<![CDATA[
"id","operator","ext_key"
1,"Const",0
2,"Conv2D",1
3,"ReduceSum",2
]]>
</table>
</debug>
"""


def test_a_layer_counts_for_its_source_operator_whatever_its_name(tmp_path):
    (tmp_path / "graph_summary_Board.csv").write_text(SUMMARY)
    (tmp_path / "graph_debug.xml").write_text(DATABASE)
    found = read_estimate(tmp_path, {0: None, 1: 7, 2: 9})
    assert (found.accelerator, found.cycles, found.ms) == ("Ethos_U55_128", 1000, 0.002)
    assert found.memory == {"npu_sram_bytes": 1536, "npu_flash_bytes": 2304, "npu_dram_bytes": 0}
    assert found.op_cycles == {7: 600, 9: 350} and found.op_sram == {7: 1536, 9: 768}
