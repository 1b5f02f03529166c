##! Logs the sizes and entropies of each flow's first payloads, and never a payload byte.
##! A row stands alone: it needs no join to conn.log. Flows without payload get none.

@load base/misc/version
@load base/protocols/conn/removal-hooks
@load base/utils/site

module FlowShape;

export {
	redef enum Log::ID += { LOG };

	## A default logging policy hook for the stream.
	global log_policy: Log::PolicyHook;

	## How many payloads of a flow are recorded.
	const max_sizes = 32 &redef;

	## How many of those also have their entropy recorded. Each costs far more than a size.
	const max_entropies = 6 &redef;

	## How long after its first payload an unfinished flow is written.
	const max_wait = 60sec &redef;

	## Whether to accept bad checksums when Zeek reads a file. A capture made on a host with
	## checksum offloading otherwise loses one direction. A live sensor is never affected.
	const ignore_trace_checksums = T &redef;

	type Info: record {
		## Time of the flow's first packet, as in conn.log.
		ts: time &log;
		## Unique ID of the connection.
		uid: string &log;
		## The connection's addresses and ports.
		id: conn_id &log;
		## The transport protocol.
		proto: transport_proto &log;
		## Whether the originator is in :zeek:see:`Site::local_nets`.
		local_orig: bool &log &default=F;
		## Whether the responder is in :zeek:see:`Site::local_nets`.
		local_resp: bool &log &default=F;
		## TCP: both SYN and SYN-ACK were seen before the first payload.
		handshake: bool &log;
		## UDP: the first datagram is a STUN binding message, as ICE checks are.
		## Unset where this Zeek cannot safely read UDP payloads.
		ice: bool &log &optional;
		## TCP: how many payloads came before the first one that follows missing bytes.
		gap_at: count &log &optional;
		## The value of :zeek:see:`FlowShape::max_sizes`.
		max_sizes: count &log;
		## The value of :zeek:see:`FlowShape::max_entropies`; 0 where payloads were not read.
		max_entropies: count &log;
		## Payload bytes of each packet, positive from the originator, without retransmissions.
		sizes: vector of int &log;
		## Shannon entropy of the first payloads, in bits a byte.
		entropies: vector of double &log;
		## Entropy of the first payload from the side that spoke second.
		reply_entropy: double &log &optional;
		## The fewest bytes that an entropy was taken from, where the snaplen cut its payload.
		snapped: count &log &optional;

		## The position of the next new byte from each side, counted from 1.
		orig_next: count &default=1;
		resp_next: count &default=1;
		## Zeek has swapped the roles against the evidence of the handshake. The row keeps them.
		turned: bool &default=F;
		## Whether the row has been written.
		done: bool &default=F;
	};

	## Event that can be handled to access the row as it is sent to the logging framework.
	global log_flow_shape: event(rec: Info);

	## Whether this Zeek has the fix for the out-of-bounds read in :zeek:see:`udp_contents`.
	## Without it that event stays off, and UDP flows get sizes only.
	const read_udp_payloads = Version::number >= 80202 ||
	    ( Version::number >= 80010 && Version::number < 80100 );
}

redef record connection += {
	flow_shape: Info &optional;
	## Set once a packet finds the row written, so that later packets cost only this test.
	flow_shape_done: bool &optional;
};

event zeek_init() &priority=5
	{
	local stream = Log::Stream($columns=Info, $ev=log_flow_shape, $path="flow_shape", $policy=log_policy);

@if ( Version::number >= 80100 )
	# Zeek would cut the vectors short. This script bounds them itself.
	stream$max_field_container_elements = 0;
	stream$max_total_container_elements = 0;
@endif

	Log::create_stream(LOG, stream);

	if ( ignore_trace_checksums && reading_traces() )
		Option::set("ignore_checksums_nets", set(0.0.0.0/0, [::]/0));
	}

function write(rec: Info)
	{
	if ( rec$done || |rec$sizes| == 0 )
		return;

	rec$done = T;
	rec$local_orig = Site::is_local_addr(rec$id$orig_h);
	rec$local_resp = Site::is_local_addr(rec$id$resp_h);
	Log::write(LOG, rec);
	}

event waited(rec: Info)
	{
	write(rec);
	}

hook finalize(c: connection)
	{
	write(c$flow_shape);
	}

# Zeek's DNS analyzer swaps the roles when it takes a client's bytes for a reply, as it may a tunnel's on port 53.
# That changes c$id at once, even for events that are already queued.
function id_of(c: connection): conn_id
	{
	if ( "^" !in c$history )
		return copy(c$id);

	local id = copy(c$id);
	id$orig_h = c$id$resp_h;
	id$orig_p = c$id$resp_p;
	id$resp_h = c$id$orig_h;
	id$resp_p = c$id$orig_p;
	return id;
	}

function start(c: connection, proto: transport_proto)
	{
	local handshake = proto == tcp && "S" in c$history && "h" in c$history;
	c$flow_shape = Info($ts=c$start_time, $uid=c$uid, $id=( handshake && c$history[0] == "S" ) ? id_of(c) : c$id,
	    $proto=proto, $handshake=handshake, $max_sizes=max_sizes,
	    $max_entropies=( proto == tcp || read_udp_payloads ) ? max_entropies : 0, $sizes=vector(),
	    $entropies=vector());
	Conn::register_removal_hook(c, finalize);
	schedule max_wait { waited(c$flow_shape) };
	}

# Records one payload. The snaplen may have left fewer than "len" bytes of it.
function add_payload(rec: Info, is_orig: bool, len: count, payload: string)
	{
	local n = |rec$sizes|;
	rec$sizes += is_orig ? +len : -len;

	if ( n < rec$max_entropies || ! rec?$reply_entropy )
		{
		local is_reply = ! rec?$reply_entropy && is_orig != ( rec$sizes[0] > 0 );

		if ( n < rec$max_entropies || ( is_reply && rec$max_entropies > 0 ) )
			{
			local entropy = find_entropy(payload)$entropy;

			if ( n < rec$max_entropies )
				rec$entropies += entropy;

			if ( is_reply )
				rec$reply_entropy = entropy;

			if ( |payload| < len && ( ! rec?$snapped || |payload| < rec$snapped ) )
				rec$snapped = |payload|;
			}
		}

	if ( n + 1 >= max_sizes )
		write(rec);
	}

event tcp_packet(c: connection, is_orig: bool, flags: string, seq: count, ack: count, len: count, payload: string)
	{
	if ( len == 0 || c?$flow_shape_done )
		return;

	if ( ! c?$flow_shape )
		{
		start(c, tcp);

		# When data after a lone SYN-ACK flips the roles, is_orig still has the old one.
		if ( c$history == /\^h[Dd]/ )
			is_orig = "D" in c$history;
		}

	local rec = c$flow_shape;

	if ( rec$done )
		{
		c$flow_shape_done = T;
		return;
		}

	if ( rec$turned )
		is_orig = ! is_orig;

	local expected = is_orig ? rec$orig_next : rec$resp_next;

	if ( seq != expected )
		{
		# A SYN takes the sequence number before its data.
		if ( "S" in flags )
			++seq;

		if ( seq + len <= expected || "R" in flags )
			return;

		if ( seq < expected )
			{
			payload = payload[expected - seq:];
			len -= expected - seq;
			seq = expected;
			}
		else if ( seq > expected && ! rec?$gap_at )
			rec$gap_at = |rec$sizes|;
		}

	if ( is_orig )
		rec$orig_next = seq + len;
	else
		rec$resp_next = seq + len;

	add_payload(rec, is_orig, len, payload);
	}

# The side's byte count has already grown by the datagram's true length, whatever the snaplen left.
function add_datagram(c: connection, is_orig: bool, payload: string)
	{
	if ( ! c?$flow_shape )
		{
		if ( c$orig$size + c$resp$size == 0 )
			return;

		# Only one side has spoken. is_orig is stale if this datagram flipped the roles.
		is_orig = c$orig$size > 0;
		start(c, udp);

		if ( read_udp_payloads )
			c$flow_shape$ice = /^[\x00\x01]\x01[\x00-\xff]{2}\x21\x12\xa4\x42/ in payload[:8];
		}

	local rec = c$flow_shape;

	if ( rec$done )
		{
		c$flow_shape_done = T;
		return;
		}

	local total = is_orig ? c$orig$size : c$resp$size;
	local expected = is_orig ? rec$orig_next : rec$resp_next;

	if ( total < expected )
		return;

	if ( is_orig )
		rec$orig_next = total + 1;
	else
		rec$resp_next = total + 1;

	add_payload(rec, is_orig, total + 1 - expected, payload);
	}

@if ( read_udp_payloads )

redef udp_content_deliver_all_orig = T;
redef udp_content_deliver_all_resp = T;

event udp_contents(u: connection, is_orig: bool, contents: string)
	{
	if ( ! u?$flow_shape_done )
		add_datagram(u, is_orig, contents);
	}

# Only if these are raised as well does Zeek update the byte counts before udp_contents runs.
event udp_request(u: connection)
	{
	}

event udp_reply(u: connection)
	{
	}

@else

event udp_request(u: connection)
	{
	add_datagram(u, T, "");
	}

event udp_reply(u: connection)
	{
	add_datagram(u, F, "");
	}

@endif

# This runs before the flipping packet's own event, so it only turns earlier payloads round.
event connection_flipped(c: connection)
	{
	if ( ! c?$flow_shape )
		return;

	local rec = c$flow_shape;

	if ( rec$handshake )
		{
		rec$turned = ! rec$turned;
		return;
		}

	local orig_next = rec$orig_next;
	rec$orig_next = rec$resp_next;
	rec$resp_next = orig_next;
	rec$sizes = -rec$sizes;
	}
