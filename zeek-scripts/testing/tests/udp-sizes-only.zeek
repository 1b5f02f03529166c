# @TEST-DOC: Where UDP payloads are not read, as on a Zeek without the udp_contents fix, sizes are still logged.
# @TEST-EXEC: sed "s/Version::number >= 80202/F/; s/Version::number >= 80010/F/" $PACKAGE/main.zeek >unfixed.zeek
# @TEST-EXEC: zeek -r $TRACES/traps.pcap ./unfixed.zeek
# @TEST-EXEC: zeek-cut proto id.resp_p ice max_entropies sizes entropies <flow_shape.log | grep ^udp | sort >rows
# @TEST-EXEC: btest-diff rows
