# @TEST-DOC: Bad checksums in a file are ignored, unless that is switched off.
# @TEST-EXEC: zeek -r $TRACES/bad-checksums.pcap $PACKAGE
# @TEST-EXEC: zeek-cut id.resp_p sizes <flow_shape.log | sort >ignored
# @TEST-EXEC: btest-diff ignored
# @TEST-EXEC: zeek -r $TRACES/bad-checksums.pcap $PACKAGE FlowShape::ignore_trace_checksums=F
# @TEST-EXEC: zeek-cut id.resp_p sizes <flow_shape.log | sort >checked
# @TEST-EXEC: btest-diff checked
