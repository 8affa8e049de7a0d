package record

import (
	"encoding/json"
	"time"
)

// These annotations hold JSON. They are stored formats, as the record is.
const (
	FenceAnnotation     = "hyperccm.io/fence"
	DeadHostsAnnotation = "hyperccm.io/dead-hosts"
)

// NoFenceAnnotation on a Node, with any value but "false", exempts it from fencing.
const NoFenceAnnotation = "hyperccm.io/no-fence"

// Step is how far a fence has come. Each is written before the call that it stands for,
// so that a new leader never finds a VM off without knowing that it is to be started.
type Step string

// The steps, in their order.
const (
	PoweringOff Step = "PoweringOff"
	FailingOver Step = "FailingOver"
	PoweringOn  Step = "PoweringOn"
	Done        Step = "Done"
)

// Fence is the progress of a Node's latest fence. The zero value says that it has had none.
type Fence struct {
	Step Step `json:"step"`
	// VM is <backend>/<scope>/<id>.
	VM    string    `json:"vm"`
	Began time.Time `json:"began"`
}

// Active reports whether the fence has begun, and is not over.
func (f Fence) Active() bool {
	return f.Step == PoweringOff || f.Step == FailingOver || f.Step == PoweringOn
}

// At returns the value of the annotation for another step.
func (f Fence) At(step Step) string {
	f.Step = step
	text, _ := json.Marshal(f) // It always encodes.
	return string(text)
}

// DeadHosts is an operator's word that some hosts are dead.
type DeadHosts struct {
	Hosts []string `json:"hosts"`
	// Heartbeat is the Node's when the word was given. Any later one shows that the word no longer holds.
	Heartbeat time.Time `json:"heartbeat"`
}

// String returns the value of the annotation.
func (d DeadHosts) String() string {
	text, _ := json.Marshal(d) // It always encodes.
	return string(text)
}

// ReadFence returns the fence among a Node's annotations. One that cannot be read counts as none.
func ReadFence(annotations map[string]string) Fence {
	return readOrZero[Fence](annotations[FenceAnnotation])
}

// ReadDeadHosts returns the word among a Node's annotations. One that cannot be read names no host.
func ReadDeadHosts(annotations map[string]string) DeadHosts {
	return readOrZero[DeadHosts](annotations[DeadHostsAnnotation])
}

func readOrZero[T Fence | DeadHosts](text string) (zero T) {
	if text == "" || len(text) > maxSize {
		return zero
	}
	var value T
	if json.Unmarshal([]byte(text), &value) != nil {
		return zero
	}
	return value
}
