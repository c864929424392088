# Flink's settings, for the JobManager and every TaskManager.
jobmanager.rpc.address: jobmanager
rest.address: jobmanager
# Beam's classes are on Flink's own class path.
classloader.resolve-order: parent-first
# A Python worker uses one core, so add TaskManagers, each with its worker, rather than slots.
taskmanager.numberOfTaskSlots: 1
taskmanager.cpu.cores: 1
# No row passes through Flink, only the tasks' numbers and the summaries. Flink's own scripts would derive these sizes.
taskmanager.memory.task.heap.size: 512m
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.managed.size: 256m
taskmanager.memory.network.min: 1g
taskmanager.memory.network.max: 1g
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
