tutti_room(measure USES base cluster job workload predict numeric device transport reduce)
