# @TEST-DOC: A row is written at the cap, after max_wait, or at the flow's end: 1007, 1008 and 1001.
# @TEST-EXEC: zeek -r $TRACES/traps.pcap $PACKAGE %INPUT >seconds
# @TEST-EXEC: btest-diff seconds

event FlowShape::log_flow_shape(rec: FlowShape::Info)
	{
	if ( rec$id$resp_p in set(1001/tcp, 1007/tcp, 1008/tcp) )
		print rec$id$resp_p, fmt("%.1f", network_time() - rec$ts), zeek_is_terminating();
	}
