tutti_room(workload USES base job)
