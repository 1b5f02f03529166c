"""The flow table, and the readers that fill it from Zeek logs and captures."""
