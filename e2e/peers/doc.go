// Package peers runs a platform's own CCM beside hyperccm, on the same stand-in, and compares what they make.
package peers
