get_bucketing_context = None
