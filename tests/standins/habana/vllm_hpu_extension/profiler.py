HabanaHighLevelProfiler = HabanaMemoryProfiler = format_bytes = None
