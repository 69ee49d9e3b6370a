super_kernel = npu_stream_switch = npu_wait_tensor = None
