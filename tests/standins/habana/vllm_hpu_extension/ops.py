LoraMask = batch2block = block2batch = None
