tutti_room(measure USES base model cluster job workload predict numeric device transport reduce)
