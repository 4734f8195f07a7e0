variable "release" {
  description = "The folder of an unpacked release, with template.yaml and the two zips."
  type        = string
}

variable "name" {
  description = "The stack's name, as for `cloudmap-sd --stack`."
  type        = string
  default     = "cloudmap-sd"
}

variable "tags" {
  description = "Tags for the bucket and the stack."
  type        = map(string)
  default     = {}
}

# The template's parameters. It has their defaults and checks their values: see docs/reference/parameters.md.

variable "placement" {
  description = "catalog or in-place."
  type        = string
  default     = null
}

variable "namespaces" {
  description = "For in-place, the Cloud Map namespaces to annotate."
  type        = list(string)
  default     = null
}

variable "clusters" {
  description = "ECS cluster names or ARNs. None means all."
  type        = list(string)
  default     = null
}

variable "traefik_parameters" {
  description = "The defaults of /traefik, such as version=3.7&cluster=prod."
  type        = string
  default     = null
}

variable "shards" {
  description = "4 or 16."
  type        = number
  default     = null
}

variable "namespace_quota" {
  description = "The account's quota of instances per namespace."
  type        = number
  default     = null
}

variable "label_prefixes" {
  description = "Docker labels to copy besides the built-in ones."
  type        = list(string)
  default     = null
}

variable "tag_prefixes" {
  description = "Task and service tags to copy."
  type        = list(string)
  default     = null
}

variable "standalone_tasks" {
  description = "Which tasks without a service are recorded: all, none, or those that have run for this many seconds."
  type        = string
  default     = null
}

variable "sweep_minutes" {
  description = "Minutes between sweeps."
  type        = number
  default     = null
}

variable "cache_seconds" {
  description = "How long a read of Cloud Map is reused."
  type        = number
  default     = null
}

variable "auth" {
  description = "token or iam."
  type        = string
  default     = null
}

variable "reserved_concurrency" {
  description = "Concurrency reserved for the discovery function."
  type        = number
  default     = null
}

variable "alarm_topic" {
  description = "The ARN of an SNS topic for the alarms."
  type        = string
  default     = null
}

variable "new_instances_per_day" {
  description = "The alarm's threshold for new Cloud Map instances in a day."
  type        = number
  default     = null
}

variable "log_retention_days" {
  description = "Days for which the functions' logs are kept."
  type        = number
  default     = null
}

variable "architecture" {
  description = "x86_64 or arm64. It must be the release's, which is the default."
  type        = string
  default     = null
}

variable "function_url" {
  description = "enabled or disabled."
  type        = string
  default     = null
}

variable "allowed_cidrs" {
  description = "The address ranges that may call the URL. None means all."
  type        = list(string)
  default     = null
}

variable "permissions_boundary" {
  description = "The ARN of every role's permissions boundary."
  type        = string
  default     = null
}

variable "sources" {
  description = "Other stacks to serve too: their source outputs, each with or without ;optional."
  type        = list(string)
  default     = null
}

variable "reader_accounts" {
  description = "The accounts whose stacks may read this one's records."
  type        = list(string)
  default     = null
}
