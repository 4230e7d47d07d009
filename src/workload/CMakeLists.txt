tutti_room(workload USES base cluster job)
