"""The evaluation method of Wails et al., sections IV-B and VI-B."""
