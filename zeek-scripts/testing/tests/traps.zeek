# @TEST-DOC: As a plugin, a plain run logs each flow of tests/packets.py's traps() correctly.
# @TEST-EXEC: ZEEK_PLUGIN_PATH=$PLUGIN zeek -r $TRACES/traps.pcap
# @TEST-EXEC: zeek-cut -m -n ts uid <flow_shape.log | sort >rows
# @TEST-EXEC: btest-diff rows
# @TEST-EXEC: test ! -e reporter.log
