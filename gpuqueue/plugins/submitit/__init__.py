"""`submitit.AutoExecutor(folder, cluster="gpuqueue")`. submitit finds these classes through entry points."""
